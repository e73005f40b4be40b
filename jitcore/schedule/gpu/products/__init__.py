"""Matrix products on a GPU: tiles of both operands in local memory, and a block of sums in each item.

Convolution is the same code, since its windows are only the way that the left operand is indexed. So are
pairwise distances, whose term is another function of the two operands than their product.
"""
