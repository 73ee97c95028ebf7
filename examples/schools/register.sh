# Each school gets a certificate, with which it can speak only for itself.
for id in $(tail -n +2 schools.csv | cut -d, -f1); do
    weir gateway add "$id" --out "$id/credentials" >/dev/null 2>>register.log
done
