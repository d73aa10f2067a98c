"""Loading, saving, shapes, samples and cutting."""
