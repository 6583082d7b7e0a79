"""The labelling app behind `lftl label`."""
