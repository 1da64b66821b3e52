module seats

go 1.26
