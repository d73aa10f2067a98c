"""Half precision: which nodes can take float16, the conversion, and its proof."""
