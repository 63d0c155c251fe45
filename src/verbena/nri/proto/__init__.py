"""NRI's and ttrpc's messages, with only the fields in use. The build generates the modules."""
