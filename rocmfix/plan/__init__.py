"""The one way from the user's model to what a command reports or writes."""
