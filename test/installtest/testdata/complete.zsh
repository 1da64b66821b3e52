# Prints what the completions in $1 make of the line $2. Only an interactive zsh completes.
zmodload zsh/zpty
zpty shell zsh -fi
zpty -w shell "fpath=(${(q)1:h} \$fpath); autoload compinit; compinit -Du; backstep() { [[ \$1 = __complete ]] && command backstep \"\$@\" || print -r \"got<\$*>\"; }; print REA''DY"
zpty -r shell line '*READY*'
zpty -w shell "$2"$'\t'
zpty -r shell line '*got<*>*'
print -r -- "${${line##*got<}%>*}"
