"""A simulated GPU: MIGraphX's own GPU library, with small libraries standing in for HIP and the vendor's maths."""
