# Prints what the completions in $1 offer for the line $2.
source /usr/share/bash-completion/bash_completion
source "$1"
compopt() { :; } # it works only at a prompt
COMP_LINE=$2 COMP_POINT=${#2}
read -ra COMP_WORDS <<<"${2//=/ = }"
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
__start_backstep
echo "${COMPREPLY[@]}"
