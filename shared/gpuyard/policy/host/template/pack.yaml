name: company
