"""The dev node from inside its namespaces: what runs there, and stands in for usual add-ons."""
