"""Signs that a run is being gamed. The live server, `audit` and the console all find them with this."""
