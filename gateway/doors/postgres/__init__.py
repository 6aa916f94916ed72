"""The PostgreSQL door: `hushql serve --pg-port`. It starts in `server`."""
