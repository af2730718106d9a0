"""Tables and the HTML report, built only from what runs store."""
