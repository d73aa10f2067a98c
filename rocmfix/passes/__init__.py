"""The steps that commands are made of. A pass takes a draft and returns a new one."""
