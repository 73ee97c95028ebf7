# Draws each query's window curve, and then has central keep its window sized.
size() {
    weir tune window central/weir.db --slide 30s --max-distance "$2" --plot "$1.svg" "$(cat "$1.sql")"
    echo "On Linear Road's own data, the paper finds $3 s. Our curves are in $PWD/$1.svg."
    weir continuous add "$1" "$(cat "$1.sql")" --window auto --slide 30s --max-distance "$2"
}

size cars 1 1,000
size speed 1 10,000
size toll 0.1 6,000
