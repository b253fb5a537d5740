"""The parts of apex.contrib that Kiln has."""
