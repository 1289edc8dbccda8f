"""What a change loses or disturbs. The programs and `yard` both ask here."""
