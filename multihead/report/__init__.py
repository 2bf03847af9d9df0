"""How a run is shown to a person: `report.html`, and tables in the terminal."""
