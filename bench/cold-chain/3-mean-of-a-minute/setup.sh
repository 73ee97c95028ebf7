weir table import limits.csv
weir table import depots.csv
weir webhook add pager "$WEBHOOK_URL"
weir continuous add excursion "$(cat excursion.sql)" --window 1m --slide 10s --delay 15s --webhook pager
