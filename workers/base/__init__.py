"""What the foreman and the runners share: settings, resources, processes and messages."""
