"""OpenCL C with derived build options, for any device with OpenCL 1.2."""
