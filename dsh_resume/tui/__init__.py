"""The session browser. Its screens only draw: all reading happens in `jobs`, and it writes no session itself."""
