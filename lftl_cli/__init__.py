"""The `lftl` command. Commands import the library only when they run, so help is quick."""
