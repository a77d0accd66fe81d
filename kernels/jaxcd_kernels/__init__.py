"""Pure array code for jaxcd. The public part is re-exported as ``jaxcd.kernels``."""
