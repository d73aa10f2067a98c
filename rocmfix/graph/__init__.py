"""The model: loading, saving, inferring and cutting."""
