"""From symptoms to suspects. Pure functions: no store, no clock, no model."""
