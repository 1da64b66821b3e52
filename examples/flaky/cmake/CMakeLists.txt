cmake_minimum_required(VERSION 3.17)
project(seats C)
find_package(Threads REQUIRED)
enable_testing()

add_executable(seats seats.c)
target_link_libraries(seats Threads::Threads)
add_test(NAME seats COMMAND seats)
