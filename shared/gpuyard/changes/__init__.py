"""Works out what a change loses or disturbs, for both the programs and `yard`."""
