"""What a job will cost in tokens, money and time. Nothing here bears on its budget, players or values."""
