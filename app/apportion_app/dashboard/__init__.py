"""Pages for people, rendered on the server. They call what the API calls, with a cookie for the key."""
