"""Implements the session browser. Its screens only draw: jobs do all reading, and the command does the restore."""
