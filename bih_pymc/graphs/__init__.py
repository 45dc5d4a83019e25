"""What can be read from the graph of any PyMC model: names, prior draws and densities."""
