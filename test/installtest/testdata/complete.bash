# Prints what the completions in $1 offer for the line $2.
source "$1"
read -ra COMP_WORDS <<<"${2//=/ = }"
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
_backstep
echo "${COMPREPLY[@]}"
