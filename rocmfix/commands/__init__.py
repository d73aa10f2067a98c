"""One file a command. Each names its passes, and the pipeline does the rest."""
