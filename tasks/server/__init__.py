"""Redis without set-up. `endpoint.Endpoint` is the way in; `control` starts and stops the home's own server."""
