"""Short plain networks that no library has."""
