"""What a model can run on: the targets of MIGraphX, and the reference that they are compared with."""
