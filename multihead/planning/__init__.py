"""Works out, before the first step, which tasks train at each step."""
