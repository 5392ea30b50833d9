"""Reading from the clients' own records how many tokens their models have used."""
