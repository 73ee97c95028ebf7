weir table import schools.csv
weir continuous add stuffy "$(cat stuffy.sql)" --window 5m --slide 10s
weir page add schools "$(cat page.sql)" --title "Our schools, this past hour" \
    --description "Mean air quality and quiz scores. The schools and their readings are simulated."
