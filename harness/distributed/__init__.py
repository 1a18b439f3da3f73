"""How ranks find each other and agree."""
