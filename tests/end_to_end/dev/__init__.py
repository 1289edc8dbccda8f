"""dev, from nothing to destroyed by `yard`. What was built is asked of the emulators."""
