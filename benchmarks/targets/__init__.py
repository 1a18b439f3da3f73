"""Single steps of reading and building, each judged against its target."""
