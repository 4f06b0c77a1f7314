// Python may have loaded the system's libstdc++ before strew's, and an older one lacks the newer
// members of std::string. A shared library that links this file has its own.

#include <string>

template class std::basic_string<char>;
