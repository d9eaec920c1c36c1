"""A small live shop, with real calls, real faults and a control plane that really fixes them."""
