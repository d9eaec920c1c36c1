# Copies each graph's newest snapshot in $1 to $2, as that day's backup, and keeps $3 days there.
for graph in "$1"/*/; do
    newest=$(ls "$graph"*.backup 2>/dev/null | tail -n 1)
    [ -n "$newest" ] || continue
    to=$2/$(basename "$graph")
    day=$to/$(basename "$newest" | cut -c 1-8).backup
    mkdir -p "$to"
    if ! cmp -s "$newest" "$day"; then
        cp "$newest" "$to/draft"
        sync "$to/draft"
        mv "$to/draft" "$day"
    fi
    ls "$to"/*.backup | head -n "-$3" | xargs -r -d '\n' rm
done
