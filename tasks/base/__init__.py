"""What every floor uses: units, messages, the home, blobs, states and folders."""
