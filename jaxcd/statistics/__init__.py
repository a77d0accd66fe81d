"""From rows to the correlations that suit their columns, and how much those vary."""
