"""A result as people read it, in the dashboard and in a notebook. A player is called a part here."""
