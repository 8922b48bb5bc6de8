"""The Python face. Its public names are those in `jobdash.__all__`."""
