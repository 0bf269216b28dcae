"""All that serving needs: the policy, its rules, and the one loop that buys."""
