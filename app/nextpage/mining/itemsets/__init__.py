"""Frequent itemset mining. The entry point is `search.mine_frequent_itemsets`; all algorithms give one result."""
