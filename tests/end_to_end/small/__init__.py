"""The three smallest projects that read each other and hold data, for what goes wrong around a deploy."""
